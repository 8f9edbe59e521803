#!/bin/sh
# The recipe of the shipped z-stack model. Arguments are added to it, such as: --minutes 600
# The shipped one then had 6 minutes more, with: --fine-tune deep2live --learning-rate 0.0001
# Copy the result over deep2live/reconstruction/models/volume.onnx once it scores better.
exec python -m deep2live train -o volume.onnx --architecture volume --minutes 60 --workers 1 "$@"
