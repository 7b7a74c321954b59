"""A notebook's one handle: its profile, its computed prose, and its figures and tables."""

import os

from tooldecode.base import paths
from tooldecode.display.page import Page
from tooldecode.runs.profiles import Profile, load_profile

# Set by `tooldecode notebooks`, whose --profile outranks a notebook's parameters cell.
CHOSEN_PROFILE = "TOOLDECODE_CHOSEN_PROFILE"


class Lab(Page):
    """`profile` is a shipped profile's name or a TOML path; None takes the default."""

    def __init__(self, profile: str | None = None) -> None:
        self.profile = load_profile(os.environ.get(CHOSEN_PROFILE) or profile)
        super().__init__(paths.workspace() / "figures" / self.profile.name)

    @property
    def quick(self) -> bool:
        """A profile with very few requests is for trying things, so every sweep shrinks too."""
        return self.profile.workload.quick

    def local_profile(self, reason: str) -> Profile:
        """The profile if it decodes locally. Otherwise a shipped one that does, said aloud."""
        if self.profile.engine == "local":
            return self.profile
        borrowed = load_profile("tiny" if self.quick else "cpu")
        self.say(f"{reason}, so this part runs on the local engine, as profile `{borrowed.name}`.")
        return borrowed
