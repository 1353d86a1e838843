"""Reading files as labs have them. The entry point is `reading.read_file`."""
