"""Read users' files and objects into validated tables and graphs, and write results."""
