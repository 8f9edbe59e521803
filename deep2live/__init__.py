"""A controller for a microscope that sees through scattering tissue."""

import lazy_loader

# __init__.pyi lists the public names. Each is imported on first use, so that `deep2live --help`
# loads no numerical library.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
