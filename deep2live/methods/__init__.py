"""The one interface behind live and offline work: timed frames go in, and timed images come out."""
