"""Clicks on the subject, as `geodgs mask` takes them. No bpy here."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Click:
    index: int  # of the footage's picture, from 0
    x: int  # in pixels, from the top left
    y: int
    is_subject: bool

    @property
    def option(self) -> str:
        return f"--{'at' if self.is_subject else 'not'}={self.index}:{self.x},{self.y}"
