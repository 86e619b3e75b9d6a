"""The units of length that headers name."""

from diffeo.errors import InputError

_MILLIMETRES = {
    spelling: length
    for length, spellings in (
        (1e-9, "pm"),
        (1e-7, "å a angstrom"),
        (1e-6, "nm nanometer nanometre"),
        (1e-3, r"µm μm um \u00b5m micron micrometer micrometre"),
        (1.0, "mm millimeter millimetre"),
        (10.0, "cm centimeter centimetre"),
        (25.4, "in inch inche"),
        (1e3, "m meter metre"),
    )
    for spelling in spellings.split()
}


def millimetres(unit: str) -> float | None:
    """The length of a unit, if it is a known one."""
    return _MILLIMETRES.get(unit.strip().lower().removesuffix("s"))


def converted(length: float, unit: str, wanted: str) -> float:
    if unit == wanted:
        return length
    own, other = millimetres(unit), millimetres(wanted)
    if own is None or other is None:
        raise InputError(
            f"Its header has lengths in {unit!r}, which cannot be given in {wanted!r}. Mend its units."
        )
    return length * own / other
