"""The files that people hold after using TensileLite, read as cases to replay."""
