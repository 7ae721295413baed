"""Runs the cases and prints their table."""

from legacy_kernels.check.backend import Backend
from legacy_kernels.check.problems import CASES, FULL_CARD_CASES, Problem
from legacy_kernels.ffi.accuracy import GRADIENT_L2_LIMIT, RELATIVE_L2_LIMIT

_ROW = "{:<25} {:<46} {:>8}  {}"


def run_checks(backends: list[Backend]) -> bool:
    """Print a table for each backend and a closing line. Return whether every case passed."""
    verdicts = []
    for backend in backends:
        print(backend.describe())
        print(_ROW.format("kernel", "shape", "error", "verdict"))
        cases = CASES if backend.gpu is None else CASES + FULL_CARD_CASES
        verdicts += [_check(backend, case) for case in cases]
        print()
    limits = f"{RELATIVE_L2_LIMIT:.0e}, and {GRADIENT_L2_LIMIT:.0e} for gradients"
    print(f"Error is relative L2 against float64; the limit is {limits}.")
    return summarise(verdicts)


def summarise(verdicts: list[bool]) -> bool:
    if all(verdicts):
        print(f"All {len(verdicts)} cases are right.")
    else:
        print(f"{verdicts.count(False)} of {len(verdicts)} cases FAILED.")
    return all(verdicts)


def _check(backend: Backend, case: Problem) -> bool:
    call = case.call()
    try:
        accuracy = call.measure(backend.run(call))
    except (RuntimeError, ValueError) as failure:
        reason = str(failure).partition("\n")[0]
        print(_ROW.format(case.kernel, case.label(), "-", f"FAIL: {reason}"), flush=True)
        return False
    verdict = "ok" if accuracy.passed else "FAIL"
    print(_ROW.format(case.kernel, case.label(), f"{accuracy.error:.1e}", verdict), flush=True)
    return accuracy.passed
