"""The clean latent that a model's output stands for, by how it was trained."""

import math
from typing import Any


def by_flow(latent: Any, output: Any, sigma: float) -> Any:
    return latent - sigma * output


def by_flow_to_data(latent: Any, output: Any, sigma: float) -> Any:
    return latent + sigma * output


def by_v_prediction(latent: Any, output: Any, sigma: float) -> Any:
    return math.sqrt(max(1 - sigma**2, 0)) * latent - sigma * output


def by_v_prediction_in_comfyui(latent: Any, output: Any, sigma: float) -> Any:
    """Its sigma is the ratio of the noise to the signal."""
    return (latent - sigma * output) / math.hypot(1, sigma)
