"""These are the paper's figures (Zheng et al., NeurIPS 2024), from the authors' slides. Ours are not like for like."""

SUITES = ("cheetah_dir", "cheetah_vel", "ant_dir", "ml10", "ml45", "mt10", "mt50")
TRAINED_PARAMETERS = {
    "mt_bc": "125.5M",
    "mt_orl": "125.5M",
    "soft_prompt": "3.94M",
    "hdt": "12.94M",
    "prompt_dt": "125.5M",
    "dpdt_wp": "1.42M",
    "dpdt": "1.42M",
}


def _by_suite(returns: dict[str, tuple[float, ...]]) -> dict[str, dict[str, float]]:
    return {method: dict(zip(SUITES, values, strict=False)) for method, values in returns.items()}


ZERO_SHOT = _by_suite({
    "mt_bc":       (-24.71, -201.66, 131.89, 256.77, 287.37, 547.83, 582.80),
    "mt_orl":      (-86.92, -148.24, 109.21, 343.16, 266.74, 1064.58, 929.74),
    "soft_prompt": (-4.21, -171.23, 119.45, 246.42, 91.97, 201.23, 400.71),
    "hdt":         (-45.32, -162.75, 115.43, 292.14, 274.88, 964.57, 820.45),
    "prompt_dt":   (-7.92, -192.38, 123.46, 317.31, 294.55, 1087.54, 994.63),
    "dpdt_wp":     (11.73, -143.14, 101.49, 204.88, 300.71, 1015.91, 1131.01),
    "dpdt":        (50.32, -139.88, 121.84, 371.01, 347.21, 1317.52, 1559.94),
})  # fmt: skip
FEW_SHOT = _by_suite({
    "mt_orl":      (-46.22, -146.64, 110.51, 421.22, 264.14),
    "soft_prompt": (940.24, -41.81, 379.01, 379.82, 448.72),
    "hdt":         (875.23, -63.81, 361.49, 467.81, 477.19),
    "prompt_dt":   (934.78, -37.80, 411.96, 315.07, 473.34),
    "dpdt_wp":     (946.81, -48.07, 308.10, 485.27, 519.28),
    "dpdt":        (955.17, -30.73, 384.29, 535.52, 579.09),
    "dpdt_f":      (1037.85, -29.85, 400.01, 670.24, 600.44),
})  # fmt: skip

# By (decomposition, distillation, test-time adaptation).
COMPONENTS = {
    switches: dict(zip(("cheetah_vel", "ml45", "mt50"), returns, strict=True))
    for switches, returns in {
        (False, False, False): (-171.23, 91.97, 400.71),
        (False, True, True): (-163.05, 108.01, 709.81),
        (True, False, True): (-160.10, 273.99, 1137.39),
        (True, True, False): (-167.80, 149.21, 824.07),
        (True, True, True): (-139.88, 347.21, 1559.94),
    }.items()
}
# By (blocks, heads, width).
SIZES = {
    size: dict(zip(("cheetah_vel", "ant_dir", "ml45", "mt50"), returns, strict=True))
    for size, returns in {
        (3, 1, 128): (-164.88, 129.34, 288.14, 749.18),
        (12, 12, 768): (-139.88, 121.84, 347.21, 1559.94),
        (24, 16, 768): (-210.35, 165.99, 292.48, 1527.34),
    }.items()
}
QUALITIES = {
    "expert": {"cheetah_vel": -30.10, "ml45": 586.84},
    "medium": {"cheetah_vel": -41.73, "ml45": 502.64},
    "random": {"cheetah_vel": -935.66, "ml45": 37.91},
    "mixed": {"cheetah_vel": -30.73, "ml45": 579.09},
}
RATES = (1e-2, 1e-3, 1e-4)
# On ML45, by the factors' rate and then the shared prompt's.
LEARNING_RATES = {
    factors: dict(zip(RATES, returns, strict=True))
    for factors, returns in zip(
        RATES, ((310.74, 307.36, 311.40), (198.17, 350.99, 338.21), (204.94, 104.07, 347.21)), strict=True
    )
}
