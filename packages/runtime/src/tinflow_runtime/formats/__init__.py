"""TensorFlow's file formats: GraphDefs, checkpoints and SavedModels, and the sessions that run imported graphs.

A file's nodes become plain records (`nodes`), TF1's constructs among them are rewritten in today's ops (`v1`), and
the result is built into a graph (`builder`). Nothing is imported here, so that a program pays only for what it uses.
"""
