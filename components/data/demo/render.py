"""Render a street by ray casting: find the surface that each pixel's ray hits, and shade it."""

import itertools
from typing import NamedTuple

import numpy as np

from .street import Solid, Street, Thing, random_street

FAR = 60.0
"""Metres. The sky, and all that lies further, is at this depth."""
_SKY_DEPTH = 1e4
"""The depth of a ray that hits nothing, until it is clipped to `FAR`."""
_FOCAL = 0.85
"""The focal length, as a share of the image's longer side."""
_MIN_DISTANCE = 0.05
"""Nearer hits are ignored, so that a surface does not cast a shadow on itself."""
_CORNERS = np.array(list(itertools.product((-1, 1), repeat=3)))


class Rendering(NamedTuple):
    """One scene: an 8-bit photo (H, W, 3), class ids (H, W), and depth in metres (H, W)."""

    photo: np.ndarray
    labels: np.ndarray
    depth: np.ndarray


def render(seed: tuple[int, ...], size: tuple[int, int]) -> Rendering:
    """Render a random street. The photo averages 2×2 rays for each pixel, and labels and depth take one."""
    rng = np.random.default_rng(seed)
    street = random_street(rng)
    height, width = 2 * size[0], 2 * size[1]
    focal = _FOCAL * max(height, width)
    cos, sin = np.cos(street.heading), np.sin(street.heading)
    rotation = np.array([[cos, 0, -sin], [0, 1, 0], [sin, 0, cos]])
    rows, columns = np.mgrid[:height, :width] + 0.5
    camera_rays = np.stack([columns - width / 2, street.horizon * height - rows, np.full_like(rows, focal)], axis=-1)
    rays = camera_rays / focal @ rotation  # (H, W, 3). One unit along a ray is one metre of depth.
    rays[rays == 0] = 1e-9  # Intersections divide by these.

    # Start with the ground and the sky. Each solid then takes the pixels at which it is the nearest surface so far.
    depth = np.where(rays[..., 1] < 0, -street.camera[1] / rays[..., 1], _SKY_DEPTH).clip(max=_SKY_DEPTH)
    albedo, labels = _ground(street, street.camera + rays * depth[..., None])
    labels[depth >= _SKY_DEPTH] = Thing.SKY
    normal = np.zeros_like(rays) + np.array([0, 1, 0])
    for solid in street.solids:
        corners = (solid.centre + _CORNERS * solid.half_size - street.camera) @ rotation.T
        window: tuple[slice, slice] = np.s_[:, :]
        if corners[:, 2].min() > 0.1:  # It is wholly in front of the camera, so test only its bounding box.
            ys = street.horizon * height - corners[:, 1] / corners[:, 2] * focal
            xs = width / 2 + corners[:, 0] / corners[:, 2] * focal
            window = (_span(ys), _span(xs))
        distance = _intersect(solid, street.camera, rays[window])
        hit = distance < depth[window]
        local = street.camera + rays[window][hit] * distance[hit, None] - solid.centre
        depth[window][hit], labels[window][hit] = distance[hit], solid.thing
        albedo[window][hit], normal[window][hit] = _surface(solid, local, rng)

    photo = _shade(street, rays, depth, normal, albedo, labels == Thing.SKY, rng)
    photo = photo.reshape(size[0], 2, size[1], 2, 3).mean(axis=(1, 3))
    photo = photo + rng.normal(0, 0.008, (*size, 3))  # Sensor noise.
    photo = (photo.clip(0, 1) * 255).round().astype(np.uint8)
    return Rendering(photo, labels[::2, ::2], depth[::2, ::2].clip(max=FAR))


def _span(positions: np.ndarray) -> slice:
    """Return the pixels that cover these positions along one axis."""
    return slice(max(0, int(positions.min())), max(0, int(positions.max()) + 1))


def _intersect(solid: Solid, origin: np.ndarray, direction: np.ndarray) -> np.ndarray:
    """Return how far each ray goes until it enters the solid, or infinity if it misses. Rays are (..., 3)."""
    # In these coordinates the solid is the unit sphere, or the cube from -1 to 1. The axis of x, y and z comes first.
    start = np.moveaxis((origin - solid.centre) / solid.half_size, -1, 0)
    slope = np.moveaxis(direction / solid.half_size, -1, 0)
    if solid.round:
        # Solve |start + t slope|² = 1, which is a t² + 2 b t + c = 0.
        a = _dot(slope, slope)
        b = _dot(start, slope)
        c = _dot(start, start) - 1
        discriminant = b * b - a * c
        enter = (-b - np.sqrt(np.maximum(discriminant, 0))) / a
        hits = discriminant > 0
    else:
        # The slab method: a ray hits the box if it is between all three pairs of faces at once.
        entries, exits = [], []
        for axis in range(3):
            middle = -start[axis] / slope[axis]
            reach = 1 / np.abs(slope[axis])
            entries.append(middle - reach)
            exits.append(middle + reach)
        enter = np.maximum.reduce(entries)
        hits = enter < np.minimum.reduce(exits)
    return np.where(hits & (enter > _MIN_DISTANCE), enter, np.inf)


def _dot(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the dot products of vectors that are laid out as (3, ...)."""
    return np.asarray(first[0] * second[0] + first[1] * second[1] + first[2] * second[2])


def _noise(points: np.ndarray, frequency: float) -> np.ndarray:
    """Return a smooth texture in [-1, 1], as a function of the points (..., 3) alone."""
    x, y, z = np.moveaxis(points.astype(np.float32) * frequency, -1, 0)
    return np.sin(x + 2 * np.sin(1.3 * z + y)) * np.sin(1.1 * y + 0.9 * z + 2 * np.sin(1.7 * x))


def _ground(street: Street, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the albedo (H, W, 3) and the labels (H, W) of points on the ground, (H, W, 3)."""
    across, along = np.abs(points[..., 0]), points[..., 2]
    road = across < street.half_width
    albedo = (
        np.where(road[..., None], street.road_colour, street.pavement_colour)
        * (1 + 0.08 * _noise(points, 2))[..., None]
    )
    albedo[~road & ((across % 0.9 < 0.06) | (along % 0.9 < 0.08))] *= 0.8  # Joints between paving stones.
    albedo[~road & (across < street.half_width + 0.2)] *= 1.3  # The kerb.
    albedo[(across < 0.08) & (along % 5 < 2.5)] = 0.85  # The dashed centre line.
    return albedo, np.where(road, Thing.ROAD, Thing.PAVEMENT).astype(np.uint8)


def _surface(solid: Solid, local: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Return the albedo and the normal, both (N, 3), at points on a solid, given relative to its centre."""
    unit = local / solid.half_size
    normal = unit if solid.round else np.sign(unit) * (np.abs(unit) >= np.abs(unit).max(1, keepdims=True))
    normal = normal / np.linalg.norm(normal, axis=1, keepdims=True)
    grain = 0.4 * _noise(local, 4) if solid.pattern == "leaves" else 0.04 * _noise(local, 1.5)
    albedo = solid.colour * (1 + grain[:, None])
    upright, sideways = normal[:, 1] == 0, normal[:, 0] != 0
    along = np.where(sideways, local[:, 2], local[:, 0])
    glass = rng.uniform(0.08, 0.3) * np.array([0.8, 1, 1.25])
    if solid.pattern == "windows":
        bay, storey = rng.uniform(1.8, 3.2), rng.uniform(2.6, 3.4)
        above_ground = local[:, 1] + solid.half_size[1]
        in_window_column = along / bay % 1 < 0.5
        in_window_row = np.abs(above_ground / storey % 1 - 0.55) < 0.24
        albedo[upright & in_window_column & in_window_row] = glass
    elif solid.pattern == "glass":
        from_middle = np.abs(np.where(sideways, unit[:, 2], unit[:, 0]))
        albedo[upright & (from_middle < 0.85) & (unit[:, 1] < 0.7)] = glass
    elif solid.pattern == "lamps":
        in_lamp = (np.abs(unit[:, 0]) > 0.6) & (np.abs(unit[:, 1] - 0.3) < 0.3)
        albedo[upright & ~sideways & in_lamp] = (0.95, 0.15, 0.1)
    return albedo, normal


def _shade(
    street: Street,
    rays: np.ndarray,
    depth: np.ndarray,
    normal: np.ndarray,
    albedo: np.ndarray,
    sky: np.ndarray,
    rng: np.random.Generator,
) -> np.ndarray:
    """Return the colours (H, W, 3) with sun, shadows, haze and sky, for a random time of day and weather."""
    elevation, azimuth, cloud = rng.uniform(0.25, 1.3), rng.uniform(0, 2 * np.pi), rng.random() ** 2
    sun = np.array([np.cos(elevation) * np.sin(azimuth), np.sin(elevation), np.cos(elevation) * np.cos(azimuth)])
    evening = np.clip(1.3 - 1.6 * elevation, 0, 1)
    sunlight = (1 - 0.8 * cloud) * 0.7 * (1 - evening * np.array([-0.1, 0.2, 0.5]))

    # Shadows are cast at half the resolution, and not by thin solids.
    points = (street.camera + rays * depth[..., None])[::2, ::2]
    lit = np.ones(points.shape[:2], bool)
    for solid in street.solids:
        if min(solid.half_size) > 0.2:
            lit &= np.isinf(_intersect(solid, points, sun))
    direct = (normal @ sun).clip(0) * lit.repeat(2, 0).repeat(2, 1)
    ambient = 0.62 + 0.2 * cloud + 0.1 * normal[..., 1] - 0.08 * normal[..., 2]
    colour = albedo * (ambient[..., None] + direct[..., None] * sunlight)

    haze = np.array([0.8, 0.85, 0.92]) + evening * np.array([0.18, -0.12, -0.35])
    colour += (haze - colour) * (1 - np.exp(-depth / rng.uniform(90, 300)))[..., None]
    up = rays[sky][:, 1:2].clip(0, 1)
    clear = haze + (np.array([0.3, 0.5, 0.9]) - haze) * up**0.6
    cover = (cloud + 0.5 * _noise(rays[sky] / (up + 0.25) + rng.uniform(0, 50, 3), 2)).clip(0, 1)
    colour[sky] = clear + (rng.uniform(0.65, 0.95) - clear) * cover[:, None]

    exposure = rng.uniform(0.75, 1.15)
    white_balance = rng.uniform(0.94, 1.06, 3)
    return np.asarray(colour * exposure * white_balance)
