"""The names of stored files."""

#: What the embedded service keeps in its data folder. A backup has the same two.
DATABASE_FILE, OBJECTS_FOLDER = "coweave.db", "objects"
#: The location that holds a folder for each upload that has not been read yet.
UPLOADS = "uploads"
#: The name of an uploaded file inside its location.
RAW = "raw"
#: The folder, inside a job's location, that holds its modules as a data set.
MODULES = "modules"


def table_file(name: str) -> str:
    """The name of a result table inside its job's location."""
    return f"{name}.parquet"
