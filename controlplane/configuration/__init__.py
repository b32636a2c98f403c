"""The hoster's configuration as a file. It is read and written through the API's own serializers."""
