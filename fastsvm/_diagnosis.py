"""The name by which version 1 pickles of a diagnosis know its class."""

from fastsvm._inspection.diagnosis import Diagnosis

__all__ = ["Diagnosis"]
