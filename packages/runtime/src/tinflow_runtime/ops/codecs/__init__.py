"""Image file formats, one in each module, decoded to the same pixels as TensorFlow decodes them."""
