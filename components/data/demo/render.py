"""Cast a ray through each pixel of a street, and shade what it meets."""

import itertools
from typing import NamedTuple

import numpy as np

from .street import Solid, Street, Thing, random_street

FAR = 60.0
"""Metres. The sky, and all that lies further, is at this depth."""
_FOCAL = 0.85
_CORNERS = np.array(list(itertools.product((-1, 1), repeat=3)))


class Rendering(NamedTuple):
    photo: np.ndarray
    labels: np.ndarray
    depth: np.ndarray


def render(seed: tuple[int, ...], size: tuple[int, int]) -> Rendering:
    """The photo is drawn at twice the size and averaged down. Labels and depth take one ray per pixel."""
    rng = np.random.default_rng(seed)
    street = random_street(rng)
    height, width = 2 * size[0], 2 * size[1]
    focal = _FOCAL * max(height, width)
    cos, sin = np.cos(street.heading), np.sin(street.heading)
    turn = np.array([[cos, 0, -sin], [0, 1, 0], [sin, 0, cos]])
    rows, columns = np.mgrid[:height, :width] + 0.5
    rays = np.stack([columns - width / 2, street.horizon * height - rows, np.full_like(rows, focal)], -1) / focal @ turn
    rays[rays == 0] = 1e-9

    depth = np.where(rays[..., 1] < 0, -street.eye[1] / rays[..., 1], 1e4).clip(max=1e4)
    albedo, labels = _ground(street, street.eye + rays * depth[..., None])
    labels[depth >= 1e4] = Thing.SKY
    normal = np.zeros_like(rays) + np.array([0, 1, 0])
    for solid in street.solids:
        corners = (solid.centre + _CORNERS * solid.half - street.eye) @ turn.T
        window: tuple[slice, slice] = np.s_[:, :]
        if corners[:, 2].min() > 0.1:  # Only the pixels that its box can cover.
            ys = street.horizon * height - corners[:, 1] / corners[:, 2] * focal
            xs = width / 2 + corners[:, 0] / corners[:, 2] * focal
            window = (_span(ys), _span(xs))
        distance = _meet(solid, street.eye, rays[window])
        hit = distance < depth[window]
        local = street.eye + rays[window][hit] * distance[hit, None] - solid.centre
        depth[window][hit], labels[window][hit] = distance[hit], solid.thing
        albedo[window][hit], normal[window][hit] = _surface(solid, local, rng)

    photo = _light(street, rays, depth, normal, albedo, labels == Thing.SKY, rng)
    photo = photo.reshape(size[0], 2, size[1], 2, 3).mean((1, 3)) + rng.normal(0, 0.008, (*size, 3))
    return Rendering((photo.clip(0, 1) * 255).round().astype(np.uint8), labels[::2, ::2], depth[::2, ::2].clip(max=FAR))


def _span(positions: np.ndarray) -> slice:
    return slice(max(0, int(positions.min())), max(0, int(positions.max()) + 1))


def _meet(solid: Solid, origin: np.ndarray, direction: np.ndarray) -> np.ndarray:
    """How far each ray goes until it enters the solid; infinite if it never does."""
    o, d = np.moveaxis((origin - solid.centre) / solid.half, -1, 0), np.moveaxis(direction / solid.half, -1, 0)
    if solid.round:
        a, b, c = (sum(u[i] * v[i] for i in range(3)) for u, v in ((d, d), (o, d), (o, o)))
        spare = b * b - a * (c - 1)
        enter, inside = (-b - np.sqrt(np.maximum(spare, 0))) / a, spare > 0
    else:
        middles, reaches = [-o[i] / d[i] for i in range(3)], [1 / np.abs(d[i]) for i in range(3)]
        enter = np.maximum.reduce([middle - reach for middle, reach in zip(middles, reaches, strict=True)])
        inside = enter < np.minimum.reduce([middle + reach for middle, reach in zip(middles, reaches, strict=True)])
    return np.where(inside & (enter > 0.05), enter, np.inf)


def _noise(points: np.ndarray, frequency: float) -> np.ndarray:
    """Blotches in about [-1, 1] that stay put in space."""
    x, y, z = np.moveaxis(points.astype(np.float32) * frequency, -1, 0)
    return np.sin(x + 2 * np.sin(1.3 * z + y)) * np.sin(1.1 * y + 0.9 * z + 2 * np.sin(1.7 * x))


def _ground(street: Street, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    across, along = np.abs(points[..., 0]), points[..., 2]
    road = across < street.half_width
    albedo = np.where(road[..., None], street.road, street.pavement) * (1 + 0.08 * _noise(points, 2))[..., None]
    albedo[~road & ((across % 0.9 < 0.06) | (along % 0.9 < 0.08))] *= 0.8
    albedo[~road & (across < street.half_width + 0.2)] *= 1.3
    albedo[(across < 0.08) & (along % 5 < 2.5)] = 0.85
    return albedo, np.where(road, Thing.ROAD, Thing.PAVEMENT).astype(np.uint8)


def _surface(solid: Solid, local: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """The colour and the normal at points on a solid, given relative to its centre."""
    unit = local / solid.half
    normal = unit if solid.round else np.sign(unit) * (np.abs(unit) >= np.abs(unit).max(1, keepdims=True))
    normal = normal / np.linalg.norm(normal, axis=1, keepdims=True)
    grain = 0.4 * _noise(local, 4) if solid.pattern == "leaves" else 0.04 * _noise(local, 1.5)
    albedo = solid.colour * (1 + grain[:, None])
    upright, sideways = normal[:, 1] == 0, normal[:, 0] != 0
    along = np.where(sideways, local[:, 2], local[:, 0])
    glass = rng.uniform(0.08, 0.3) * np.array([0.8, 1, 1.25])
    if solid.pattern == "windows":
        bay, storey = rng.uniform(1.8, 3.2), rng.uniform(2.6, 3.4)
        albedo[
            upright & (along / bay % 1 < 0.5) & (np.abs((local[:, 1] + solid.half[1]) / storey % 1 - 0.55) < 0.24)
        ] = glass
    elif solid.pattern == "glass":
        albedo[upright & (np.abs(np.where(sideways, unit[:, 2], unit[:, 0])) < 0.85) & (unit[:, 1] < 0.7)] = glass
    elif solid.pattern == "lamps":
        albedo[upright & ~sideways & (np.abs(unit[:, 0]) > 0.6) & (np.abs(unit[:, 1] - 0.3) < 0.3)] = (0.95, 0.15, 0.1)
    return albedo, normal


def _light(
    street: Street,
    rays: np.ndarray,
    depth: np.ndarray,
    normal: np.ndarray,
    albedo: np.ndarray,
    sky: np.ndarray,
    rng: np.random.Generator,
) -> np.ndarray:
    """Sun, shadows, sky and haze, for a time of day and a weather drawn at random."""
    elevation, azimuth, cloud = rng.uniform(0.25, 1.3), rng.uniform(0, 2 * np.pi), rng.random() ** 2
    sun = np.array([np.cos(elevation) * np.sin(azimuth), np.sin(elevation), np.cos(elevation) * np.cos(azimuth)])
    evening = np.clip(1.3 - 1.6 * elevation, 0, 1)
    sunlight = (1 - 0.8 * cloud) * 0.7 * (1 - evening * np.array([-0.1, 0.2, 0.5]))

    points = (street.eye + rays * depth[..., None])[::2, ::2]
    lit = np.ones(points.shape[:2], bool)
    for solid in street.solids:
        if min(solid.half) > 0.2:
            lit &= np.isinf(_meet(solid, points, sun))
    direct = (normal @ sun).clip(0) * lit.repeat(2, 0).repeat(2, 1)
    ambient = 0.62 + 0.2 * cloud + 0.1 * normal[..., 1] - 0.08 * normal[..., 2]
    colour = albedo * (ambient[..., None] + direct[..., None] * sunlight)

    haze = np.array([0.8, 0.85, 0.92]) + evening * np.array([0.18, -0.12, -0.35])
    colour += (haze - colour) * (1 - np.exp(-depth / rng.uniform(90, 300)))[..., None]
    up = rays[sky][:, 1:2].clip(0, 1)
    clear = haze + (np.array([0.3, 0.5, 0.9]) - haze) * up**0.6
    cover = (cloud + 0.5 * _noise(rays[sky] / (up + 0.25) + rng.uniform(0, 50, 3), 2)).clip(0, 1)
    colour[sky] = clear + (rng.uniform(0.65, 0.95) - clear) * cover[:, None]
    return np.asarray(colour * rng.uniform(0.75, 1.15) * rng.uniform(0.94, 1.06, 3))
