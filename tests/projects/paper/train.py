import sys

import numpy as np
import torch
from op import answer
from paper.layers import twice

open("trained", "w").close()
print(sys.version_info[:2], torch.__version__, twice("[1.0, 2.5]"), answer(), np.float(1))
