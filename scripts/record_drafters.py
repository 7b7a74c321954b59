"""Remake data/recorded/drafters-native/: every model-free drafter, on the `cpu` profile."""

from tooldecode import Lab
from tooldecode.base.paths import packaged
from tooldecode.studies.speculation.passes import Arm, describe, measure, save

lab = Lab("cpu")
engine = lab.local()
lookups = [Arm("ngram", use=use) for use in ("blind", "filtered", "masked")]
arms = [Arm(), Arm(condition="free"), *lookups, Arm("grammar"), Arm("combined")]
passes = measure(engine, lab.cases(size=32), arms)
save(passes, describe(engine), packaged("data/recorded/drafters-native"))
