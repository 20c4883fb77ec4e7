"""What the tests of kiln.Engine share."""

from harness import TOLERANCE, disagreement


class Lender:
    """An array that offers only DLPack, as another library's does."""

    def __init__(self, array):
        self._array = array
        self.shape = array.shape

    def __dlpack__(self, **options):
        return self._array.__dlpack__(**options)

    def __dlpack_device__(self):
        return self._array.__dlpack_device__()


def assert_close(outputs, expected):
    assert outputs.keys() == expected.keys()
    for name, array in outputs.items():
        assert disagreement(array, expected[name]) <= TOLERANCE["fp32"]
