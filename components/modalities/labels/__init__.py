"""Label maps: one class for each pixel, saved as ids, palette indices or colours."""

from .classes import IGNORED
from .modality import Labels, LabelsConfig

__all__ = ["IGNORED", "Labels", "LabelsConfig"]
