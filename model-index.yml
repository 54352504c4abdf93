Import:
- configs/metafiles/detectorguard.yml
- configs/metafiles/objectseeker.yml
- configs/metafiles/patchcensor.yml
- configs/metafiles/patchcleanser.yml
- configs/metafiles/patchguard.yml
- configs/metafiles/patchguard++.yml
- configs/metafiles/smoothing.yml
