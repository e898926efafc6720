"""Lay out a random street. Lengths are metres: x runs to the right, y up, and z along the road."""

import colorsys
from collections.abc import Iterator
from dataclasses import dataclass
from enum import IntEnum
from typing import Literal

import numpy as np


class Thing(IntEnum):
    """The classes of the demo's label maps."""

    SKY = 0
    BUILDING = 1
    ROAD = 2
    PAVEMENT = 3
    TREE = 4
    CAR = 5
    PERSON = 6
    POLE = 7


@dataclass(frozen=True)
class Solid:
    """A box, or the ellipsoid that fills it."""

    thing: Thing
    centre: tuple[float, float, float]
    half_size: tuple[float, float, float]
    colour: np.ndarray
    round: bool = False
    pattern: Literal["plain", "windows", "leaves", "glass", "lamps"] = "plain"


@dataclass(frozen=True)
class Street:
    """A street and the camera that views it."""

    half_width: float
    """Half the width of the road, without the pavements."""
    camera: np.ndarray
    """The camera's position, (3,)."""
    heading: float
    """The camera's angle to the road, in radians."""
    horizon: float
    """The horizon's distance from the top of the image, as a share of its height."""
    road_colour: np.ndarray
    pavement_colour: np.ndarray
    solids: list[Solid]


def _colour(
    rng: np.random.Generator,
    hue: tuple[float, float] = (0, 1),
    saturation: tuple[float, float] = (0, 0.8),
    value: tuple[float, float] = (0.25, 0.95),
) -> np.ndarray:
    """Sample an RGB colour from ranges of hue, saturation and value."""
    return np.array(colorsys.hsv_to_rgb(rng.uniform(*hue) % 1, rng.uniform(*saturation), rng.uniform(*value)))


def random_street(rng: np.random.Generator) -> Street:
    """Sample a road lined with buildings, trees, poles, people and cars, and closed by a building at its far end."""
    half_width = rng.uniform(3.2, 5.5)
    pavement_width = rng.uniform(2.2, 4.2)
    camera_x = rng.uniform(-0.6, 0.6) * half_width
    solids = [Solid(Thing.BUILDING, (0, 4, 62), (60, rng.uniform(3, 10), 2), _colour(rng, saturation=(0, 0.3)))]
    for side in (-1, 1):
        solids += _buildings(rng, side, half_width + pavement_width)
        for z in np.cumsum(rng.uniform(4, 11, 5)) + 2:
            builders = (_tree, _pole, _person)
            build = builders[rng.choice(len(builders), p=(0.4, 0.3, 0.3))]
            solids += build(rng, side * (half_width + rng.uniform(0.3, 1.2)), z)
        for z in np.cumsum(rng.uniform(5, 12, 4)) + 1:
            if rng.random() < 0.5:
                solids += _car(rng, side * rng.uniform(1.1, half_width - 1), z)
    for _ in range(rng.integers(0, 3)):
        solids += _person(rng, rng.uniform(-1, 1) * (half_width + 1), rng.uniform(4, 11))
    return Street(
        half_width,
        camera=np.array([camera_x, rng.uniform(1.4, 2.3), 0]),
        heading=rng.uniform(-0.35, 0.35),
        horizon=rng.uniform(0.45, 0.6),
        road_colour=_colour(rng, saturation=(0, 0.12), value=(0.25, 0.5)),
        pavement_colour=_colour(rng, hue=(0, 0.15), saturation=(0, 0.3), value=(0.4, 0.75)),
        solids=solids,
    )


def _buildings(rng: np.random.Generator, side: int, frontage: float) -> Iterator[Solid]:
    """Yield a row of buildings with some gaps, `frontage` from the road's middle. `side` is -1 or 1."""
    z = 1.0
    while z < 55:
        length, height = rng.uniform(6, 14), rng.uniform(3.5, 15)
        if rng.random() < 0.85:
            centre = (side * (frontage + rng.uniform(0, 1.5) + 10), height / 2, z + length / 2)
            hue = (-0.05, 0.16) if rng.random() < 0.7 else (0, 1)  # Most are red to yellow.
            colour = _colour(rng, hue=hue, saturation=(0, 0.5), value=(0.4, 0.95))
            yield Solid(Thing.BUILDING, centre, (10, height / 2, length / 2), colour, pattern="windows")
        z += length


def _tree(rng: np.random.Generator, x: float, z: float) -> Iterator[Solid]:
    """Yield a trunk, and a crown of three ellipsoids."""
    trunk, radius = rng.uniform(2, 3), rng.uniform(1.1, 1.9)
    leaves = _colour(rng, hue=(0.06, 0.38), saturation=(0.4, 0.85), value=(0.35, 0.7))
    bark = _colour(rng, hue=(0.05, 0.1), saturation=(0.3, 0.6), value=(0.2, 0.4))
    yield Solid(Thing.TREE, (x, trunk / 2, z), (0.18, trunk / 2, 0.18), bark)
    for dx, dy in [(0, 0.7), *rng.uniform((-0.6, 0.6), (0.6, 1.5), (2, 2))]:
        centre = (x + dx * radius, trunk + dy * radius, z)
        yield Solid(Thing.TREE, centre, (radius, 0.9 * radius, radius), leaves, round=True, pattern="leaves")


def _pole(rng: np.random.Generator, x: float, z: float) -> Iterator[Solid]:
    """Yield a pole, and a round or square sign on top of it."""
    height = rng.uniform(2.8, 5)
    metal = _colour(rng, saturation=(0, 0.15), value=(0.15, 0.6))
    yield Solid(Thing.POLE, (x, height / 2, z), (0.11, height / 2, 0.11), metal)
    sign = _colour(rng, saturation=(0.6, 1), value=(0.7, 1))
    yield Solid(Thing.POLE, (x, height, z - 0.2), (0.5, 0.5, 0.06), sign, round=rng.random() < 0.5)


def _person(rng: np.random.Generator, x: float, z: float) -> Iterator[Solid]:
    """Yield two legs, a torso and a head."""
    scale = rng.uniform(0.9, 1.15)
    trousers = _colour(rng, value=(0.1, 0.5))
    for leg in (-0.12, 0.12):
        yield Solid(Thing.PERSON, (x + leg, 0.45 * scale, z), (0.1, 0.45 * scale, 0.1), trousers)
    shirt = _colour(rng, saturation=(0.2, 1))
    yield Solid(Thing.PERSON, (x, 1.17 * scale, z), (0.33, 0.42 * scale, 0.22), shirt, round=True)
    skin = _colour(rng, hue=(0.04, 0.09), saturation=(0.3, 0.6), value=(0.35, 0.95))
    yield Solid(Thing.PERSON, (x, 1.7 * scale, z), (0.15, 0.17, 0.15), skin, round=True)


def _car(rng: np.random.Generator, x: float, z: float) -> Iterator[Solid]:
    """Yield a body, a cabin and four wheels. `cabin` is half the cabin's height, and `length` half the car's."""
    colour = _colour(rng, saturation=(0, 1))
    cabin, length = rng.uniform(0.25, 0.55), rng.uniform(1.8, 2.3)
    yield Solid(Thing.CAR, (x, 0.62, z + length), (0.9, 0.36, length), colour, pattern="lamps")
    yield Solid(Thing.CAR, (x, 0.98 + cabin, z + length), (0.78, cabin, 0.65 * length), colour, pattern="glass")
    for dx in (-0.8, 0.8):
        for dz in (0.5, 2 * length - 0.6):
            yield Solid(Thing.CAR, (x + dx, 0.33, z + dz), (0.17, 0.35, 0.35), np.full(3, 0.06), round=True)
