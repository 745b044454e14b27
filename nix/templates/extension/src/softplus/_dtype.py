def require_float32(dtype: object, float32: object) -> None:
    """Raises unless `dtype` is its library's `float32`."""
    if dtype != float32:
        raise TypeError(f"softplus: expected float32, got {dtype}; convert the array first")
