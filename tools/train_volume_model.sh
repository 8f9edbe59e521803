#!/bin/sh
# The recipe of the shipped z-stack model. Arguments are added to it, such as: --minutes 600
# Copy the result over deep2live/reconstruction/models/volume.onnx once it scores better.
exec python -m deep2live train -o volume.onnx --architecture volume --minutes 60 --workers 1 "$@"
