"""Every entry of the installed torch's OpInfo. Each check has a case for each entry and dtype."""


def test_forward(examiner, case):
    """The result has the CPU's dtype, shape and values in every layout, and the inputs are left alone."""
    examiner.examine_entry(case)


def test_backward(examiner, case):
    """The gradients of all inputs are the CPU's, in every layout."""
    examiner.examine_entry(case)


def test_out(examiner, case):
    """With `out=`, the result lands in that tensor whatever its layout, and nothing around it is written."""
    examiner.examine_entry(case)


def test_in_place(examiner, case):
    """The in-place form leaves the result in its first operand whatever its layout, and writes nothing else."""
    examiner.examine_entry(case)


def test_non_finite(examiner, case):
    """NaN and infinities among the inputs come out as they do on the CPU."""
    examiner.examine_entry(case)


def test_errors(examiner, case):
    """Arguments whose shapes, dtypes or options the CPU rejects raise an error, and give no made-up result."""
    examiner.examine_entry(case)
