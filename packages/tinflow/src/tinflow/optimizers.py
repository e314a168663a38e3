"""`tf.optimizers`: SGD, Adam and AdamW, with Keras's arguments."""

from tinflow_gradients.optimizers import SGD as SGD
from tinflow_gradients.optimizers import Adam as Adam
from tinflow_gradients.optimizers import AdamW as AdamW
from tinflow_gradients.optimizers import Optimizer as Optimizer
