#!/bin/sh
# The recipe of the shipped model. Arguments are added to it, such as: --minutes 600 --workers 15
# Copy the result over deep2live/reconstruction/models/deep2live.onnx once it scores better.
exec python -m deep2live train -o deep2live.onnx --minutes 47 --workers 1 --seed 0 "$@"
