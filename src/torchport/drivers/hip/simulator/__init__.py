"""AMD's machine code on the CPU: a stand-in for HIP's runtime, beneath the `hip` driver.

tables, decoding     what the instructions are
semantics/, library  what they do, compiled once into native handlers
lowering/, kernels   a kernel as a list of steps that name those handlers
native/, runtime/    the steps that have no pseudocode, and HIP's calls
"""
