from setuptools import setup

setup(cffi_modules=["pmcd/native/build.py:ffi"])
