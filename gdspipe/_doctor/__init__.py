"""Will reads of a path be direct? If not: why, and the fix. Needs no root and changes nothing."""

from gdspipe._doctor.examine import examine
from gdspipe._doctor.explain import explain
from gdspipe._doctor.model import Diagnosis, Finding

__all__ = ["Diagnosis", "Finding", "examine", "explain"]
