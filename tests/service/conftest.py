import pytest

from tests.helpers import serving


@pytest.fixture(scope="module")
def service(bundle):
    with serving(bundle.parent, "--model", bundle) as address:
        yield address
