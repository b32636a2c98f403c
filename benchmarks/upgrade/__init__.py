"""An upgrade from an earlier commit while tenants work. It uses only the routes and columns that 0.1.0 had."""
