"""Every feature at three sizes, through Python, C++ and the command line."""
