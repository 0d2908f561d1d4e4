"""A fitted model in another library's terms. Each module imports its library."""
