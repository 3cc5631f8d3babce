"""Part-of-speech tagging and classification by the conditional form of the program."""

import lazy_loader

# The names are listed in __init__.pyi, so that only the tagger pays for importing NLTK.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
