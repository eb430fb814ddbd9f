"""Arrays, pytrees, linear algebra, memory estimates and serialization."""
