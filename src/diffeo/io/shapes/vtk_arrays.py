"""VTK's point, cell and field data as dicts of NumPy arrays, and back."""

from typing import Any

import numpy as np

from diffeo.extras import require
from diffeo.io.shapes.conversion import unused_name

_BIT, _STRING = 1, 13


def vtk(module: str) -> Any:
    return require(f"vtkmodules.{module}", "mesh")


def to_numpy(array: Any) -> np.ndarray:
    if array.IsNumeric() and array.GetDataType() != _BIT:
        return np.array(vtk("util.numpy_support").vtk_to_numpy(array))
    count, width = array.GetNumberOfValues(), array.GetNumberOfComponents()
    if array.IsNumeric():
        values = np.array([array.GetValue(k) for k in range(count)], bool)
    else:
        texts = [array.GetVariantValue(k).ToString() for k in range(count)]
        values = np.array([t.decode("latin-1") if isinstance(t, bytes) else t for t in texts], str)
    return values.reshape(-1, width) if width > 1 else values


def to_vtk(values: np.ndarray, code: int | None = None) -> Any:
    """A VTK array, of the type `code` if that holds such values."""
    rows, support = values.reshape(len(values), int(np.prod(values.shape[1:]))), vtk("util.numpy_support")
    if rows.dtype.kind == "U" or (rows.dtype == bool and code == _BIT):
        array = vtk("vtkCommonCore").vtkAbstractArray.CreateArray(_BIT if rows.dtype == bool else _STRING)
        array.SetNumberOfComponents(rows.shape[1])
        for value in rows.ravel().tolist():
            array.InsertNextValue(value)
        return array
    rows = rows.astype(
        {"?": np.uint8, "e": np.float32, "g": float}.get(rows.dtype.char, rows.dtype), copy=False
    )
    fits = code not in (None, _BIT) and support.get_vtk_to_numpy_typemap().get(code, object) == rows.dtype
    return support.numpy_to_vtk(rows, deep=True, array_type=code if fits else None)


def read_arrays(data: Any) -> tuple[dict[str, np.ndarray], dict[str, str], dict[str, Any]]:
    """The arrays; the name of the one in each role; and what NumPy does not keep of each."""
    arrays: dict[str, np.ndarray] = {}
    roles, details = {}, {}
    for k in range(data.GetNumberOfArrays()):
        array = data.GetAbstractArray(k)
        name = array.GetName() or "Unnamed"
        name = unused_name(name.decode("latin-1") if isinstance(name, bytes) else name, arrays)
        arrays[name] = to_numpy(array)
        table = array.GetLookupTable() if array.IsNumeric() else None
        details[name] = {
            "type": array.GetDataType(),
            "components": [array.GetComponentName(c) for c in range(array.GetNumberOfComponents())],
            "colours": None if table is None else to_numpy(table.GetTable()),
        }
        for number, role in enumerate(_roles(data)):
            if data.GetAbstractAttribute(number) is array:
                roles[role] = name
    return arrays, roles, details


def add_arrays(
    data: Any, arrays: dict[str, np.ndarray], roles: dict[str, str], details: dict[str, Any]
) -> None:
    """The inverse of `read_arrays`."""
    for name, values in arrays.items():
        known = details.get(name, {})
        array = to_vtk(values, known.get("type"))
        array.SetName(name)
        for k, component in enumerate(known.get("components", ())[: array.GetNumberOfComponents()]):
            if component is not None:
                array.SetComponentName(k, component)
        if known.get("colours") is not None and array.IsNumeric():
            table = vtk("vtkCommonCore").vtkLookupTable()
            table.SetTable(to_vtk(known["colours"]))
            array.SetLookupTable(table)
        data.AddArray(array)
    for number, role in enumerate(_roles(data)):
        if roles.get(role) in arrays:
            data.SetActiveAttribute(roles[role], number)


def _roles(data: Any) -> list[str]:
    """Such as "scalars" and "normals", in the order of VTK's numbers for them. Field data have none."""
    return [data.GetAttributeTypeAsString(k).lower() for k in range(getattr(data, "NUM_ATTRIBUTES", 0))]
