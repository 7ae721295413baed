name: Card report
description: Send the checks and timings from your V100, T4 or RTX 20xx
title: "Card report: "
body:
  - type: input
    id: where
    attributes:
      label: Card and place
      placeholder: T4 on Colab
    validations:
      required: true
  - type: textarea
    id: report
    attributes:
      label: Report
      description: >-
        Attach card-report.txt from the notebook's last cell. Or paste the output of
        `legacy-kernels info`, `check`, `check --model` and `bench --model`.
    validations:
      required: true
  - type: textarea
    id: compare
    attributes:
      label: A real protein
      description: If you ran `legacy-kernels fold --compare`, paste its table and the length.
