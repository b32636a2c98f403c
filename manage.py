#!/usr/bin/env python
from controlplane.cli import main

if __name__ == "__main__":
    main()
