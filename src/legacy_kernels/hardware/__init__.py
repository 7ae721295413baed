"""Cards, their compute capabilities, and the driver that finds them. Nothing here imports JAX."""
