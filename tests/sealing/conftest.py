from tests.repair.conftest import repaired, visibility, with_llvm  # noqa: F401
from tests.worlds.fixtures import builder  # noqa: F401
