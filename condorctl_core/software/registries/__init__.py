"""Where packages and images come from: conda channels, uv, and container registries."""
