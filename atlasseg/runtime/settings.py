"""The base of every table in a recipe."""

from pydantic import BaseModel, ConfigDict


class Settings(BaseModel):
    """Frozen and validated; a misspelt key is an error, never a silent default."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)
