# nanproof on a Docker runner that has gpus = "all" under [runners.docker]. Mark that runner as protected.
nanproof:
  image: python:3.15-trixie
  tags: [gpu]
  rules:
    - if: $CI_COMMIT_REF_PROTECTED == "true"
  variables:
    NANPROOF: git+https://example.com/nanproof.git@COMMIT # your copy of nanproof, at one commit
    NVIDIA_DRIVER_CAPABILITIES: graphics,utility
  script:
    - apt-get update && apt-get install -y --no-install-recommends libvulkan1 libegl1 libgl1 libxext6
    - pip install "$NANPROOF"
    - nanproof run --require-gpu --baseline nan-baselines
  artifacts:
    when: always
    paths: [nanproof-results]
    reports:
      junit: nanproof-results/junit.xml
