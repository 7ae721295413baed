"""Models of one whole pass of AlphaFold2 on a V100 and a T4, made from the real model's program."""
