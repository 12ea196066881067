"""What a stage is, and who reads which shard."""

from loader.plan.context import Context
from loader.plan.stage import Source, Stage, Transform, chained, source_of, steps_of
from loader.plan.traits import Traits
