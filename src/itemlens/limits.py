"""The largest inputs that itemlens accepts. Each is well above what testing programmes bring."""

from itemlens.errors import InputError

PEOPLE = 10_000_000
ITEMS = 10_000
ANSWERS = 1_000_000_000
GROUPS = 250
CATEGORIES = 30
RAW_VALUES = 120
POINTS = 1_000
FACTORS = 8
COVARIATE_COLUMNS = 200
JOINT_EFFECTS = 6_000
REPLICATES = 1_000
FILE_BYTES = 4 << 30
UNPACKED_WORKBOOK_BYTES = 1 << 30
WORKBOOK_CELLS = 30_000_000
SETTINGS_BYTES = 1 << 20


def require_at_most(count: float, limit: int, what: str, remedy: str) -> None:
    if count > limit:
        raise InputError(f"{what}: {int(count):,}, and the limit is {limit:,}. {remedy}")
