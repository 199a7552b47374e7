"""The JSON that particular tools write, each read as a set. json_file.DIALECTS says which is which."""
