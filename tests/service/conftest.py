import pytest

from tests.service.labs import new_lab


@pytest.fixture
def lab(service):
    with new_lab(service) as made:
        yield made
