"""A dry run's promise to the user's files.

Note [Sparing files]
One judge, in the run's collector, hears of each call that could change a file, before it happens. It hears
twice. Python's audit hook asks, which works everywhere and knows the line. Under `torchport run` the kernel
asks too, for native code and for other programs. If the judge objects, the call never happens, and each
process of the run ends with its answer.

Skipped values are followed while they are in tensors, and saving such a tensor ends the run. Once some have
left for NumPy or Python they cannot be followed, so the judge removes the new files that are written later.
"""
