import pytest

from coweave_analysis.errors import InputError
from coweave_analysis.readers.options import ReadOptions
from coweave_analysis.readers.reading import read_file


@pytest.fixture(scope="session")
def reading(tmp_path_factory):
    """Read text or bytes as an upload, which has no extension."""
    path = tmp_path_factory.mktemp("uploads") / "upload"

    def read(content, kind="matrix", *, filename=None, samples=None, **options):
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_file(path, kind=kind, filename=filename, samples=samples, options=ReadOptions(**options))

    return read


@pytest.fixture(scope="session")
def read(reading):
    return lambda *arguments, **options: reading(*arguments, **options).dataset


@pytest.fixture(scope="session")
def refusal(reading):
    def refuse(*arguments, **options):
        with pytest.raises(InputError) as caught:
            reading(*arguments, **options)
        return caught.value

    return refuse
