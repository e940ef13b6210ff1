"""Every operator case. Each one's outputs hold what is expected."""

import cases_corners
import cases_elementwise
import cases_float64
import cases_layers
import cases_tensors
import cases_training

CASES = [
    op
    for family in (
        cases_elementwise,
        cases_tensors,
        cases_layers,
        cases_training,
        cases_corners,
        cases_float64,
    )
    for op in family.CASES
]
