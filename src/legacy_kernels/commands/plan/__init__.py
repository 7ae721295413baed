"""`legacy-kernels plan`: whether a prediction fits a card, on chip and in device memory."""
